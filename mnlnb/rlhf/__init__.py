"""Learning a reward from comparisons, with the estimator that the MDP agents use."""
