"""Commands that list, plot and export the contents of a collection."""
