from .curves import means as means
from .files import save as save
