"""The sizes that all methods share."""

NEIGHBORS = 15  # the custom in scanpy, wherever nothing speaks for another number
LINKS = 3  # nearest neighbours along which clusters merge or join; more lead across types, and cut across forks
POPULATION_CELLS = 20  # enough for a mean, and to show a gene that most cells miss
FEW_CLUSTERS = 30  # small data get this many, though of fewer cells
SUMMARY_CELLS = 3000  # stand for a batch: they show a type of 1% with 30 cells
SAMPLE_CELLS = 10_000  # stand for a study: they show a type of 0.3% with 30 cells
N_COMPS = 30  # as many as a usual PCA has
