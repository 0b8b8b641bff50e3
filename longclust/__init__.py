"""Find trajectory groups in repeated-measures studies."""

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
