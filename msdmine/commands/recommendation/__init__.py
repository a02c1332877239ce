"""The recommender index, its query and its evaluation."""
