"""The hyperparameters of one network."""

from dataclasses import asdict, dataclass, fields
from typing import Self

from .._utils.state import State, StateReader
from .._utils.validation import check_choice, check_flag, check_integer, check_number
from .hsic import KERNELS


@dataclass(frozen=True)
class ModelConfig:
    """Each field is the public estimator parameter with the same name."""

    network: str = "residual"
    n_channels: int = 4
    channel_dim: int = 8
    n_layers: int = 2
    n_routing_iter: int = 1
    temperature: float = 0.33
    restart: float = 0.1
    softness: float = 1.0
    relu: bool = False
    own_features: bool = False
    graph_prior: float = 0.0
    hsic_weight: float = 0.0
    hsic_kernel: str = "linear"
    hsic_sample: str = "nodes"
    consistency_weight: float = 0.0
    sharpening: float = 0.6
    balance: float = 0.0
    feature_dropout: float = 0.5
    node_dropout: float = 0.0
    dropout: float = 0.3
    learning_rate: float = 0.03
    weight_decay: float = 1e-3
    averaging: float = 0.9
    label_rate: float = 0.0
    edge_weight_power: float = 1.0

    @property
    def uses_labels(self) -> bool:
        """Whether known labels are an input of the network."""
        return self.network == "blocks" and self.label_rate > 0 and self.n_layers > 0

    @property
    def n_hops(self) -> int:
        """The radius of the receptive field. A GCN also reads its neighbors' degrees."""
        return self.n_layers + (self.network == "gcn")

    def __post_init__(self) -> None:
        check_choice("network", self.network, ("residual", "blocks", "paper", "gcn"))
        check_choice("hsic_kernel", self.hsic_kernel, KERNELS)
        check_choice("hsic_sample", self.hsic_sample, ("nodes", "coordinates"))
        check_integer("n_channels", self.n_channels, 1, 256)
        check_integer("channel_dim", self.channel_dim, 1, 4096)
        check_integer("n_layers", self.n_layers, int(self.network in ("paper", "gcn")), 32)
        check_integer("n_routing_iter", self.n_routing_iter, 0, 256)
        # Routing scores reach 1 / temperature, and the softmax does not shift them.
        check_number("temperature", self.temperature, 0.02)
        check_number("sharpening", self.sharpening, 0.01, 1)
        check_number("balance", self.balance, 0, 2)
        check_number("learning_rate", self.learning_rate, 0, 100, exclusive_low=True)
        for name in (
            "softness",
            "graph_prior",
            "hsic_weight",
            "consistency_weight",
            "weight_decay",
        ):
            check_number(name, getattr(self, name), 0, 1e6)
        for name in ("feature_dropout", "node_dropout", "dropout", "averaging"):
            check_number(name, getattr(self, name), 0, 0.999)
        check_number("label_rate", self.label_rate, 0, 0.95)
        check_number("edge_weight_power", self.edge_weight_power, 0, 1)
        check_number("restart", self.restart, 0, 0.8)
        for name in ("relu", "own_features"):
            check_flag(name, getattr(self, name))

    def state_dict(self) -> State:
        return asdict(self)  # the keys are public parameter names, which are fixed

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("ModelConfig", state) as reader:
            return cls(**{field.name: reader.read_any(field.name) for field in fields(cls)})
