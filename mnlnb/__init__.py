"""A companion to the talk "Provable Efficiency in Online RL: Function Approximation and RLHF".

Each name loads on first use, so `import mnlnb` is instant. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
