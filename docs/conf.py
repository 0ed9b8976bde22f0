"""Sphinx's settings."""

import hypercell

project, author, release = "hypercell", "The hypercell developers", hypercell.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "tables/*.md", "**/.ipynb_checkpoints"]
default_role = "literal"
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_rtype = False
myst_heading_anchors = 2
nb_execution_mode = "force"
nb_execution_timeout = 180
nb_execution_raise_on_error = True
nb_output_stderr = "remove"
html_theme = "sphinx_book_theme"
html_title = "hypercell"
