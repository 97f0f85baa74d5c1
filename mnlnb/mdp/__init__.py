"""Episodic MDPs with MNL transitions, and the agents that learn them."""
