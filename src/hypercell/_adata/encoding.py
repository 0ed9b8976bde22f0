"""Bringing a query into the matrix that a reference was embedded from."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.expression import Expression, read_unscaled
from hypercell._adata.genes import locate, read_var, spelling_hint
from hypercell._adata.models import NamedEncoder
from hypercell._adata.options import listing
from hypercell._adata.reader import MAX_VARIABLES, PCA_KEYS, read
from hypercell._adata.slots import lookup, read_table, spelled
from hypercell._adata.table import SLAB, Table, dense
from hypercell._adata.transforms import find_cofactors
from hypercell._adata.values import CENTERED, MAX_COUNT, are_counts, check_finite, looks_logged
from hypercell._core.encoder import Encoder

if TYPE_CHECKING:
    from anndata import AnnData

FIT_CELLS = 10_000  # of the reference, from which the encoder is learned
LEAST_GENES, LEAST_VARIABLES = 30, 0.75  # that the query needs: a number of genes, or a share of other variables
MAX_RATIO = 3.0  # by which a typical new cell may be longer or shorter than any of the reference's
EXPECTED = 20  # cells of a query in which a gene should show, for its absence to count
PADDED = 0.3  # a query was padded if it lacks this share of such genes


@dataclass(frozen=True)
class Encoded:
    """The query in the reference's matrix. If encoding loses something, `reference` has lost the same."""

    query: Table
    reference: Table | None = None


def _encode_rows(encoder: Encoder, expression: Expression, columns: np.ndarray, rows: Any) -> np.ndarray:
    values = expression.values(rows, columns)
    totals = np.asarray(values.sum(1)).reshape(-1, 1)  # ranks would hide NaN and infinity
    with np.errstate(invalid="ignore"):
        return encoder.apply(values if encoder.ranked else dense(values)) + 0 * totals


def apply_encoder(encoder: NamedEncoder, expression: Expression, whose: str, used: Any = slice(None)) -> Table:
    """Encode every row from the `used` variables, lazily if the matrix is lazy."""
    columns = locate(encoder.names[used], expression.names, whose)
    encode_rows = partial(_encode_rows, encoder.model[used], expression, columns)
    return expression.table.map(encode_rows, len(encoder.model.center), in_slabs=True)


def read_values(adata: AnnData, slot: str) -> Expression | None:
    """Read the variables as they were embedded: those in the `slot`, or else `.X`."""
    slot = "X" if slot.startswith("obsm/") or lookup(adata, slot) is None else slot
    return Expression(read_table(adata, slot), adata.var_names) if adata.X is not None and adata.n_vars else None


def learn_encoder(reference: AnnData, slot: str, *, ranked: bool) -> tuple[NamedEncoder, Expression] | None:
    """Learn to predict the reference's matrix in `slot` from its ranks or values, if it has them."""
    if (expression := read_unscaled(reference) if ranked else read_values(reference, slot)) is None:
        return None
    names = reference.var_names
    var = read_var(reference)
    theirs = read_table(reference, slot)
    is_direct = not slot.startswith("obsm/")
    if "highly_variable" in var.columns and not is_direct and var["highly_variable"].sum() >= LEAST_GENES:
        names = names[var["highly_variable"].to_numpy(bool)]
    if not len(names := names[names.isin(expression.names)]):
        return None
    rows = theirs.sample(min(FIT_CELLS, 2 * SLAB // len(names)), 0)
    x = expression.take(rows, locate(names, expression.names, "The reference"))
    model = Encoder.fit(x, x if is_direct and not ranked else theirs.take(rows), ranked=ranked)
    lengths = np.quantile(np.linalg.norm(x, axis=1), [0.002, 0.5, 0.998])
    cofactors = find_cofactors(reference, slot if is_direct else "X", names)
    return NamedEncoder(model, names, lengths, are_counts(x), cofactors), expression


def has_ranks(reference: AnnData, slot: str) -> tuple[bool, ...]:
    """List the encoders to try, ranked or not. Ranks need many genes, and would lose the units of markers."""
    if "arcsinh" in reference.uns:
        return (False,)
    if reference.n_vars > MAX_VARIABLES:
        return (True, False)
    return (False, True) if slot.startswith("obsm/") or "std" in reference.var.columns else (False,)


def _as_transformed(query: AnnData, slot: str, own: Expression, encoder: NamedEncoder, names: pd.Index) -> Expression:
    """Give markers the reference's arcsinh, if they are raw or have other cofactors."""
    if encoder.cofactors is None:
        return own
    columns = locate(names, own.names, "The query")
    wanted = encoder.cofactors[encoder.names.get_indexer(names)]
    cofactors = find_cofactors(query, slot if lookup(query, slot) is not None and "obsm/" not in slot else "X", names)
    if looks_logged(own.table.glimpse()[:, columns]) if cofactors is None else np.array_equal(cofactors, wanted):
        return own

    def convert(rows: Any) -> np.ndarray:
        values = dense(rows[:, columns])
        return np.arcsinh((values if cofactors is None else np.sinh(values) * cofactors) / wanted)

    return Expression(own.table.map(convert, len(names), in_slabs=True), names)


def _check_alike(x: np.ndarray, encoder: NamedEncoder, shared: np.ndarray) -> None:
    """Refuse values that plainly went through other steps."""
    length = np.median(np.linalg.norm(x, axis=1)) / np.sqrt(shared.mean())
    means = encoder.model.means
    least, usual, most = encoder.lengths
    is_centered = np.linalg.norm(means) < usual / MAX_RATIO and encoder.model.detected.mean() < 1 - CENTERED
    if are_counts(x) and 1 < x.max() < MAX_COUNT and not encoder.counted:
        problem = "the query holds raw counts, and the reference does not. Transform it as the reference was"
    elif x.min() >= 0 and is_centered and (means < 0).any():
        problem = "the reference was centred, and keeps no counts or logged values. Store them in its .raw or a layer"
    elif (x < 0).mean() > CENTERED and not is_centered and (means >= 0).all():
        problem = "the query was scaled, which cannot be undone. Pass its counts or logged values"
    elif length > MAX_RATIO * most or (length < least / MAX_RATIO and len(x) >= LEAST_GENES):
        problem = f"the query's values are {length / (usual + 1e-300):.2g} times as large. Repeat the reference's steps"
    else:
        return
    raise ValueError(f"Query and reference were not prepared alike: {problem}.")


def encode_query(query: AnnData, slot: str, encoder: NamedEncoder) -> tuple[Table, np.ndarray]:
    """Encode the query. Also mark the encoder's variables that it measured."""
    ranked = encoder.model.ranked
    if (own := read_unscaled(query) if ranked else read_values(query, slot)) is None:
        raise ValueError(
            "The query has no counts or logged values, nor a scaling that can be undone. Pass those in .X."
        )
    places = locate(encoder.names, own.names, "The query")
    shared = places >= 0
    if shared.sum() < (min(LEAST_GENES, len(shared)) if ranked else LEAST_VARIABLES * len(shared)):
        raise ValueError(
            f"The query has only {shared.sum()} of the reference's {len(shared)} variables. "
            + spelling_hint(encoder.names, own.names)
        )
    if ranked:
        rows = own.table.glimpse_rows()
        silent = ~own.take(rows, places[shared]).any(0)
        expected = encoder.model.detected[shared] * len(rows) > EXPECTED
        if (silent & expected).sum() > PADDED * expected.sum() and (~silent).sum() >= LEAST_GENES:
            shared[shared] = ~silent
    else:
        own = _as_transformed(query, slot, own, encoder, encoder.names[shared])
        columns = locate(encoder.names[shared], own.names, "The query")
        _check_alike(own.take(own.table.glimpse_rows(), columns), encoder, shared)
        if not shared.all():
            lacking = encoder.names[~shared]
            message = (
                f"The query lacks {len(lacking)} of {len(shared)} variables, so is mapped without {listing(lacking)}."
            )
            warnings.warn(message, UserWarning, stacklevel=2)
    is_as_stored = (
        not slot.startswith("obsm/") and not ranked and own.names.equals(encoder.names) and own.table.in_memory
    )
    table = own.table if is_as_stored else apply_encoder(encoder, own, "The query", shared)
    if table.lazy and slot.startswith("obsm/"):  # few columns, which every later step reads: rank the genes only once
        table = Table(table.values.persist())
    check_finite(table, query.obs_names, "The query")
    return table, shared


def _is_own_pca(table: Table) -> bool:
    """Tell whether the columns are centred and uncorrelated, as only a PCA of exactly these cells makes them."""
    if table.lazy or not 1 < table.shape[1] < table.shape[0]:
        return False
    x = table.load()[:, :5].astype(float)
    moments = x.T @ x
    lengths = np.sqrt(moments.diagonal()) + 1e-300
    skew = np.abs(moments / lengths / lengths[:, None] - np.eye(len(lengths))).max()
    offset = np.abs(x.sum(0) / lengths).max() / np.sqrt(len(x))
    return bool(max(skew, offset) < 1e-4)


def _brought(query: AnnData, slot: str, width: int) -> Table | None:
    """Read the query's own array under the reference's key, unless it is plainly another."""
    if not slot.startswith("obsm/") or lookup(query, slot) is None:
        return None
    table = read(query, slot).table
    return table if table.shape[1] == width and not _is_own_pca(table) else None


def _exact(query: AnnData, reference: AnnData, slot: str, found: Encoded) -> Table | None:
    """Give exact places to the reference's own cells, or to a query whose genes bear out the array that it brings."""
    theirs = read_table(reference, slot)
    reencoded = found.reference or read_table(reference, slot)
    rows = found.query.glimpse_rows(200)
    some = theirs.glimpse_rows(200)
    placed = found.query.take(rows)
    usual = np.mean((reencoded.take(some) - theirs.take(some)) ** 2)
    tolerance = 1e-6 * theirs.take(some).var(0).mean()
    if reference.obs_names.is_unique and query.n_obs <= reference.n_obs:
        same = reference.obs_names.get_indexer(query.obs_names)
        if (same >= 0).all() and np.mean((placed - reencoded.take(same[rows])) ** 2) <= 1e3 * tolerance:
            return Table(theirs.take(same))
    brought = _brought(query, slot, theirs.shape[1])
    return brought if brought and np.mean((placed - brought.take(rows)) ** 2) <= 2 * usual + tolerance else None


def encode(query: AnnData, reference: AnnData, slot: str) -> Encoded:
    """Give the query the columns that the reference had in `slot`."""
    refusals = []
    for ranked in has_ranks(reference, slot):
        if (learned := learn_encoder(reference, slot, ranked=ranked)) is None:
            continue
        encoder, expression = learned
        try:
            table, shared = encode_query(query, slot, encoder)
        except ValueError as error:
            refusals.append(error)
            if ranked:  # a query that was scaled on its own would pass for values like the reference's
                break
            continue
        if not (ranked or slot.startswith("obsm/")) and shared.all():
            return Encoded(table)
        theirs = apply_encoder(encoder, expression, "The reference", shared)
        found = Encoded(table, Table(theirs.load()))
        exact = _exact(query, reference, slot, found)
        return Encoded(exact) if exact else found

    brought = _brought(query, slot, read_table(reference, slot).shape[1])
    key = slot.removeprefix("obsm/")
    variances = [np.asarray(adata.uns.get("pca", {}).get("variance", np.nan)) for adata in (query, reference)]
    if brought and (key not in PCA_KEYS or np.array_equal(variances[0], variances[1])):
        return Encoded(brought)
    if refusals:
        raise refusals[0]
    raise ValueError(
        f"The reference has no variables from which to predict its {spelled(slot)}, and the query's own is "
        "unrelated or missing. Keep the reference's counts or logged values in .X, .raw or a layer."
    )
