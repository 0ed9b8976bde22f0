"""The methods that the papers compare with. They are tested, but are not part of hypercell's API."""
