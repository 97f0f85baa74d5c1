"""Rival agents. Each is given what the MNL agents get: the rewards and the reachable sets."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
