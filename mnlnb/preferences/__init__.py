"""From a file of preferences to a reward model. The core never imports this."""
