"""Commands that train, apply and evaluate classifiers."""
