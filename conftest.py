import os

# nbval's kernels inherit this: stored outputs hold no progress bars.
os.environ["TQDM_DISABLE"] = "1"
