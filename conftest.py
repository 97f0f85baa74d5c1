import os

# nbval's kernels inherit these, so that they run as they do under `mnlnb reproduce`.
os.environ["TQDM_DISABLE"] = "1"
os.environ.pop("MNLNB_RUN", None)  # but they never see its results, and so work everything out
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
