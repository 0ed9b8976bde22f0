"""The rotation between two frames that share no features."""

from hypercell._core.rotation.search import find_rotation

__all__ = ["find_rotation"]
