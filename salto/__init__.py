"""SALTO: find sources in nonlinear flows from a few sensors.

Names load on first use, so that importing the package, or a plugin's hooks, doesn't import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
