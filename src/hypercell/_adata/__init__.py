"""The one reader and the one writer of AnnData objects."""
