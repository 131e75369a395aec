"""The classes that a model file may contain, by kind. Loading instantiates no others."""

from pkgutil import resolve_name

from .._utils.serializer import Record
from .._utils.state import Serializable

# The kinds are part of the file format; the paths, relative to `disen`, are not. A class is
# imported on first use, because some need optional dependencies.
CLASSES = {
    "cell_classifier": "anndata.models:CellClassifier",
    "cell_embedding": "anndata.models:CellEmbedding",
    "bandwidth": "coupling.affinity:Bandwidth",
    "coupling_sne": "coupling.estimator:CouplingSNE",
    "coupling": "coupling.model:Coupling",
    "out_of_sample_embedder": "coupling.transform:OutOfSampleEmbedder",
    "block_model_member": "ensemble.block_model:BlockModelMember",
    "boosted_trees": "ensemble.boosting:BoostedTrees",
    "ensemble": "ensemble.ensemble:Ensemble",
    "fitted_labels": "ensemble.fitted_labels:FittedLabels",
    "linear_member": "ensemble.linear_members:LinearMember",
    "neighbor_label_member": "ensemble.linear_members:NeighborLabelMember",
    "tree_member": "ensemble.tree_member:TreeMember",
    "propagation_member": "ensemble.propagation:PropagationMember",
    "node_recognizer": "ensemble.recognition:NodeRecognizer",
    "ridge_model": "ensemble.ridge:RidgeModel",
    "block_model": "factors.block_model:BlockModel",
    "factors": "factors.diagnostics:Factors",
    "edge_type_model": "factors.edge_types:EdgeTypeModel",
    "profile_projection": "factors.profiles:ProfileProjection",
    "endpoint_products": "factors.report:EndpointProducts",
    "factor_report": "factors.report:FactorReport",
    "routing_prior": "factors.routing_prior:RoutingPrior",
    "one_graph_sne": "generative.one_graph:OneGraphSNE",
    "graph_schema": "graph.schema:GraphSchema",
    "column_roles": "io.dataset:ColumnRoles",
    "edge_columns": "io.edges:EdgeColumns",
    "feature_encoder": "io.encoding:FeatureEncoder",
    "cell_reference": "expression.annotation:CellReference",
    "expression_projection": "expression.projection:ExpressionProjection",
    "normalizer": "expression.normalization:Normalizer",
    "file_model": "io.model:FileModel",
    "classifier": "ipgdn.classifier:IPGDNClassifier",
    "classification_head": "ipgdn.heads:ClassificationHead",
    "regression_head": "ipgdn.heads:RegressionHead",
    "regressor": "ipgdn.regressor:IPGDNRegressor",
    "fitted_model": "ipgdn.fitted_model:FittedModel",
    "link_predictor": "ipgdn.link_predictor:IPGDNLinkPredictor",
    "relation_imputer": "links.imputation:RelationImputer",
    "link_input_encoder": "links.inputs:InputEncoder",
    "link_model": "links.model:LinkModel",
    "relation_model": "links.relations:RelationModel",
    "novelty_model": "ipgdn.novelty:NoveltyModel",
    "survival_function": "ipgdn.novelty:SurvivalFunction",
    "prototype_metric": "ipgdn.prototypes:PrototypeMetric",
    "on_graph": "model_selection.on_graph:OnGraph",
    "brute_force_index": "neighbors.brute_force:BruteForceIndex",
    "ivf_index": "neighbors.ivf:IVFIndex",
    "ivf_neighbor_index": "neighbors.ivf:IVFNeighborIndex",
    "knn_graph": "neighbors.knn_graph:KNNGraph",
    "metric_transform": "neighbors.metric_transform:MetricTransform",
    "nndescent_index": "neighbors.nndescent:NNDescentIndex",
    "precomputed_index": "neighbors.precomputed:PrecomputedIndex",
    "model_config": "nn.config:ModelConfig",
    "continuous_encoder": "preprocessing.continuous:ContinuousEncoder",
    "count_encoder": "preprocessing.counts:CountEncoder",
    "attributed_graph_preprocessor": (
        "preprocessing.preprocessors:AttributedGraphPreprocessor"
    ),
    "featureless_preprocessor": "preprocessing.preprocessors:FeaturelessPreprocessor",
    "knn_graph_preprocessor": "preprocessing.preprocessors:KNNGraphPreprocessor",
    "feature_scaler": "preprocessing.scaler:FeatureScaler",
    "frame_encoder": "preprocessing.frames:FrameEncoder",
    "column_scaler": "preprocessing.standardization:ColumnScaler",
    "text_vocabulary": "preprocessing.vocabulary:TextVocabulary",
    "smoother": "smoother:GraphSmoother",
    "calibration": "training.calibration:Calibration",
    "label_encoder": "training.labels:LabelEncoder",
    "target_transform": "training.numeric_targets:TargetTransform",
}
_KINDS = {f"disen.{class_path}": kind for kind, class_path in CLASSES.items()}


def get_kind(value: object) -> str | None:
    """Return the kind of `value`, or None if its exact class is not registered."""
    return _KINDS.get(f"{type(value).__module__}:{type(value).__qualname__}")


def get_class(kind: str) -> type[Serializable]:
    """Import and return the class that is registered as `kind`."""
    if kind not in CLASSES:
        raise ValueError(f"unknown object kind {kind!r}")
    cls: type[Serializable] = resolve_name(f"disen.{CLASSES[kind]}")
    return cls


def build_object(record: Record) -> Serializable:
    """Restore an object from a record whose nested records are already restored."""
    return get_class(record.kind).from_state_dict(record.state)
