"""Figures. They draw results and never fit.

Each takes ``ax=``: an Axes for each panel, or one Axes to divide among them. Each returns the Axes
that it drew on, in an array if there are several.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
