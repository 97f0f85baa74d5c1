"""Speed beside baselines. Run `python -m benchmarks [TABLE...]` from the checkout."""
