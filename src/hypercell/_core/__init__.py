"""The methods themselves: arrays in, arrays and small frozen models out. Nothing here knows AnnData."""
