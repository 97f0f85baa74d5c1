"""Estimators of theta: the MLE and its confidence sets, and online mirror descent."""
