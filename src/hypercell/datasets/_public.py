from __future__ import annotations

import os
import warnings
from importlib.resources import files
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from hypercell._adata.options import one_of
from hypercell._settings import settings

SUBTYPES = ["Basal", "Her2", "LumA", "LumB", "Normal"]
PANCREAS_TYPES = ["Ductal", "Ngn3 low EP", "Ngn3 high EP", "Pre-endocrine", "Beta", "Alpha", "Delta", "Epsilon"]
CLINICAL_COLUMNS = 31  # in METABRIC's table, before the genes


def _fetch(name: str) -> str:
    import pooch

    cache = pooch.Pooch(os.environ.get("HYPERCELL_DATA") or pooch.os_cache("hypercell"), base_url="")
    with files(__package__).joinpath("registry.txt").open() as registry:
        cache.load_registry(registry)
    try:
        return cache.fetch(name, progressbar=settings.progress)
    except (OSError, ValueError) as error:
        raise OSError(
            f"Could not get an intact {name} ({error}). Try again, or save {cache.get_url(name)} in {cache.abspath}."
        ) from error


def _read_r(name: str) -> dict[str, Any]:
    try:
        import rdata
    except ImportError as error:
        raise ImportError("This data set comes as R files: install hypercell's 'rdata' extra.") from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor")  # for a network in the file, which is not used
        return rdata.read_rda(_fetch(name), default_encoding="latin1")


def _cells(matrix: Any, obs: dict[str, Any]) -> AnnData:
    """Turn a dgCMatrix of genes by cells into cells by genes."""
    genes, cells = (pd.Index([str(name) for name in axis]) for axis in matrix.Dimnames)
    x = sparse.csr_matrix((matrix.x, matrix.i, matrix.p), (len(cells), len(genes)), np.float32)
    return AnnData(x, pd.DataFrame(obs, cells), pd.DataFrame(index=genes))


def _cohort(values: pd.DataFrame, er_positive: pd.Series, subtype: pd.Series) -> AnnData:
    obs = {
        "er_status": pd.Categorical(er_positive.map({True: "Positive", False: "Negative"})),
        "subtype": pd.Categorical(subtype.where(subtype.isin(SUBTYPES)), SUBTYPES),
    }
    samples, genes = (pd.Index([str(name) for name in axis]) for axis in values.axes)
    return AnnData(values.to_numpy(np.float32), pd.DataFrame(obs, samples), pd.DataFrame(index=genes))


def _metabric() -> AnnData:
    table = pd.read_csv(_fetch("breast_cancer_dataset.zip"), low_memory=False)
    genes = table.iloc[:, CLINICAL_COLUMNS:].filter(regex="(?<!_mut)$").rename(columns=str.upper)
    er_positive = table["er_status_measured_by_ihc"].map({"Positve": True, "Negative": False})  # spelled so
    return _cohort(
        genes.set_axis(table["patient_id"].map("MB-{:04}".format)), er_positive, table["pam50_+_claudin-low_subtype"]
    )


def _tcga() -> AnnData:
    study = _read_r("breastcancer2012.rda")
    symbols = _read_r("Gene.ID.ann.RData")["Gene.ID.ann"][["EntrezGene", "HGNC"]].dropna().drop_duplicates()
    symbols = symbols.drop_duplicates("EntrezGene", keep=False).drop_duplicates("HGNC", keep=False)
    symbols = symbols.set_index("EntrezGene")["HGNC"]
    values = study["x"].to_pandas().T.filter(items=symbols.index).rename(columns=symbols)
    subtypes = pd.read_csv(_fetch("brca_pam50_cohort.csv")).drop_duplicates("PATIENT_ID").set_index("PATIENT_ID")
    return _cohort(values, pd.Series(study["group"] == 1), subtypes["SUBTYPE"].reindex(values.index.str[:12]))


def cytof(patient: Literal[1, 2] = 1, time: Literal["baseline", "3month"] = "baseline") -> AnnData:
    """Load one of the HPA paper's four CyTOF tasks: a blood sample that was measured on two days.

    From Shaham et al. (2017), Bioinformatics 33:2539, under the MIT licence.

    Parameters
    ----------
    patient
        1 or 2.
    time
        Before treatment, or three months into it.

    Returns
    -------
    log1p of 25 unnamed markers, with the day in `obs["batch"]` and the study's CD8 gate in `obs["cell_type"]`.

    Examples
    --------
    >>> hc.datasets.cytof(patient=2, time="3month").n_vars
    25
    """
    one_of("patient", patient, (1, 2))
    one_of("time", time, ("baseline", "3month"))
    stems = [f"Person{int(patient)}Day{day}_{time}" for day in (1, 2)]
    days = [np.loadtxt(_fetch(f"{stem}.csv"), delimiter=",", dtype=np.float32) for stem in stems]
    labels = np.concatenate([np.loadtxt(_fetch(f"{stem}_label.csv")) for stem in stems])
    obs = {
        "batch": pd.Categorical(np.repeat(["day 1", "day 2"], [len(x) for x in days])),
        "cell_type": pd.Categorical(np.where(labels == 1, "CD8", "other")),
    }
    var = pd.DataFrame(index=[f"marker {j + 1}" for j in range(days[0].shape[1])])
    return AnnData(np.log1p(np.vstack(days)), pd.DataFrame(obs, np.arange(len(labels)).astype(str)), var)


def breast_cancer() -> dict[str, AnnData]:
    """Load extracts of two bulk breast cancer cohorts, for :func:`hypercell.pp.merge_cohorts`.

    METABRIC is from Curtis et al. (2012) and Pereira et al. (2016) through cBioPortal (ODbL), as z-scores. TCGA is from
    the TCGA Network (2012) through the R package netgsa (GPL), as log ratios, with gene symbols from BreastSubtypeR
    (GPL) and subtypes from the PanCancer Atlas (ODbL). Needs the `rdata` extra.

    Returns
    -------
    `"METABRIC"` and `"TCGA"`, each with `obs["er_status"]` and the PAM50 `obs["subtype"]`.

    Examples
    --------
    >>> {name: cohort.n_obs for name, cohort in hc.datasets.breast_cancer().items()}
    {'METABRIC': 1904, 'TCGA': 520}
    """
    return {"METABRIC": _metabric(), "TCGA": _tcga()}


def fcs_files() -> pd.DataFrame:
    """Fetch six FCS files of whole blood by CyTOF: three batches, each with a control sample and another.

    From CytoNorm's example (Van Gassen et al. 2020, Cytometry A 97:268), under the GPL.

    Returns
    -------
    Each file's `path` and `batch`, and whether it is the `control`.

    Examples
    --------
    >>> list(hc.datasets.fcs_files()["control"][:2])
    [True, False]
    """
    samples = [(batch, number) for batch in ("PTLG021", "PTLG028", "PTLG034") for number in (1, 2)]
    rows = [(_fetch(f"Gates_{batch}_Unstim_Control_{number}.fcs"), batch, number == 1) for batch, number in samples]
    return pd.DataFrame(rows, columns=["path", "batch", "control"])


def pancreas() -> AnnData:
    """Load mouse pancreas at day 15.5, where ductal cells give rise to four endocrine types.

    From Bastidas-Ponce et al. (2019), Development 146:dev173849, as distributed with SuperCell (GPL). The clusters are
    the study's. That copy has only their numbers, so their names are model-labelled, from marker genes. Needs the
    `rdata` extra.

    Returns
    -------
    Spliced counts of 2,000 genes, with the cluster in `obs["cell_type"]`.

    Examples
    --------
    >>> hc.datasets.pancreas().shape
    (3696, 2000)
    """
    study = _read_r("pancreas.rda")["pancreas"]
    codes = study["meta"]["clusters"].to_numpy().astype(int)
    return _cells(study["emat"], {"cell_type": pd.Categorical.from_codes(codes, PANCREAS_TYPES)})


def pbmc() -> AnnData:
    """Load blood cells that were sequenced with three 10x Genomics chemistries.

    Labelled by Kang et al. (2021), Nature Communications 12:5890, and distributed with Symphony (GPL). Needs the
    `rdata` extra.

    Returns
    -------
    Normalised, logged values of 1,767 genes, with the chemistry in `obs["batch"]` and `obs["cell_type"]`.

    Examples
    --------
    >>> hc.datasets.pbmc().shape
    (1200, 1767)
    """
    meta = _read_r("pbmcs_meta_small.rda")["pbmcs_meta_small"]
    obs = {
        ours: pd.Categorical(list(map(str, meta[theirs]))) for ours, theirs in [("batch", "donor"), ("cell_type",) * 2]
    }
    return _cells(_read_r("pbmcs_exprs_small.rda")["pbmcs_exprs_small"], obs)


def snareseq() -> AnnData:
    """Load the SNARE-seq mixture of four cell lines that the DistR paper uses.

    From Chen et al. (2019), Nature Biotechnology 37:1452, as distributed with SCOT under the MIT licence.

    Returns
    -------
    Ten RNA components in `.X`, chromatin topics in `obsm["X_atac"]`, and the line in `obs["cell_type"]`.

    Examples
    --------
    >>> hc.datasets.snareseq().shape
    (1047, 10)
    """
    cells = pd.read_csv(_fetch("SNAREseq_metadata.txt"), sep="\t")
    obs = pd.DataFrame({"cell_type": pd.Categorical(cells["CellType"])}, cells["Barcode"].tolist())
    rna, atac = (np.load(_fetch(f"SNAREseq_{modality}_feat.npy")) for modality in ("rna", "atac"))
    return AnnData(rna, obs, obsm={"X_atac": atac})


def west_nile() -> AnnData:
    """Load immune cells of twelve mouse brains by flow cytometry: six infected with West Nile virus, and six mock.

    The example data of Spectre (Ashhurst et al. 2022, Cytometry A 101:237), under the MIT licence. Needs the `rdata`
    extra.

    Returns
    -------
    Nine arcsinh-transformed markers, with `sample`, `condition`, `batch` and the study's `cell_type` in `.obs`.

    Examples
    --------
    >>> hc.datasets.west_nile().shape
    (20000, 9)
    """
    table = _read_r("demo.data.RData")["demo.data"].rename(columns=str)
    markers = table.filter(like="_asinh")
    cells = np.arange(len(table)).astype(str)
    columns = {"sample": "Sample", "condition": "Group", "batch": "Batch", "cell_type": "Population"}
    obs = {ours: pd.Categorical(list(map(str, table[theirs]))) for ours, theirs in columns.items()}
    var = pd.DataFrame(index=[name.removesuffix("_asinh") for name in markers.columns])
    return AnnData(markers.to_numpy(np.float32), pd.DataFrame(obs, cells), var)


def bcr_xl() -> AnnData:
    """Load blood cells of four donors by mass cytometry, each unstimulated and after cross-linking the B cell receptor.

    A part of the study by Bodenmiller et al. 2012 (Nature Biotechnology 30:858), as distributed with CATALYST under the
    GPL. Needs the `rdata` extra.

    Returns
    -------
    Raw intensities of 24 markers, with `sample`, `donor` and `condition` in `.obs`. `var["lineage"]` is true for the
    ten markers of cell types, and false for the markers of signalling.

    Examples
    --------
    >>> hc.datasets.bcr_xl().shape
    (5428, 24)
    """
    frames = _read_r("PBMC_fs.rda")["PBMC_fs"].frames.values()
    panel = _read_r("PBMC_panel.rda")["PBMC_panel"]
    x = np.vstack([frame.exprs.sel(dim_1=list(panel["fcs_colname"])) for frame in frames])
    files_of_cells = np.concatenate([np.repeat(frame.description["GUID"], len(frame.exprs)) for frame in frames])
    obs = pd.Series(files_of_cells).str.extract(r"PBMC_(?P<sample>(?P<donor>.+)_(?P<condition>.+))\.fcs")
    obs = obs.astype("category").set_axis(obs.index.astype(str))
    obs["condition"] = obs["condition"].cat.reorder_categories(["Ref", "BCRXL"])
    var = pd.DataFrame({"lineage": np.asarray(panel["marker_class"]) == "type"}, list(map(str, panel["antigen"])))
    return AnnData(x.astype(np.float32), obs, var)


def teaseq() -> dict[str, AnnData]:
    """Load blood cells whose RNA and surface proteins were measured together.

    TEA-seq (Swanson et al. 2021, eLife 10:e63632), as distributed with Matilda under the Apache 2.0 licence.

    Returns
    -------
    `"rna"` and `"protein"`: counts of the same cells in the same order, each with `obs["cell_type"]`.

    Examples
    --------
    >>> hc.datasets.teaseq()["protein"].n_vars
    46
    """
    import h5py

    types = pd.Categorical(pd.read_csv(_fetch("train_cty.csv"))["x"].tolist())

    def read(name: str) -> AnnData:
        with h5py.File(_fetch(name)) as file:
            cells, features = (file["matrix"][axis].asstr()[:].tolist() for axis in ("barcodes", "features"))
            x = sparse.csr_matrix(file["matrix"]["data"][:].T, dtype=np.float32)
        return AnnData(x, pd.DataFrame({"cell_type": types}, cells), pd.DataFrame(index=features))

    return {"rna": read("train_rna.h5"), "protein": read("train_adt.h5")}
