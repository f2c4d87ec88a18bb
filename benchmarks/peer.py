"""The authors' design in PyTorch: their own `BayesianGRU`, the question repeated per region, a linear map per rank.

Attributes have the names of the authors' checkpoints, so that the tests can load reference weights as they are.
"""

from collections.abc import Mapping
from typing import Any

import torch
from skipthoughts import BayesianGRU
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

Section = Mapping[str, Any]


class Encoder(nn.Module):
    def __init__(self, words: int, config: Section) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, config["embedding_size"], padding_idx=0)
        self.rnn = BayesianGRU(config["embedding_size"], config["size"], dropout=config["dropout"])

    def forward(self, tokens: Tensor) -> Tensor:
        lengths = (tokens != 0).sum(1)
        states, _ = self.rnn(self.embedding(tokens), max_length=int(lengths.max()))
        return states[torch.arange(len(tokens)), lengths - 1]


class PackedEncoder(nn.Module):
    """cuDNN's GRU over packed questions. It has no dropout inside, so it is a slightly different model."""

    def __init__(self, words: int, config: Section) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, config["embedding_size"], padding_idx=0)
        self.rnn = nn.GRU(config["embedding_size"], config["size"], batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        lengths = (tokens != 0).sum(1).cpu()
        return self.rnn(pack_padded_sequence(self.embedding(tokens), lengths, batch_first=True, enforce_sorted=False))[
            1
        ][0]


class Core(nn.Module):
    def __init__(self, config: Section) -> None:
        super().__init__()
        self.is_mlb = config["kind"] == "mlb"
        sizes = [config["size" if self.is_mlb else f"{name}_size"] for name in ("q", "v", "core")]
        self.q_size, self.v_size, self.size = sizes
        ranks = range(config.get("rank", 0))
        self.list_linear_hq = nn.ModuleList(nn.Linear(self.q_size, self.size) for _ in ranks)
        self.list_linear_hv = nn.ModuleList(nn.Linear(self.v_size, self.size) for _ in ranks)

    def forward(self, q: Tensor, v: Tensor) -> Tensor:
        if self.is_mlb:
            return torch.tanh(q * v)
        return sum(m(q) * n(v) for m, n in zip(self.list_linear_hq, self.list_linear_hv, strict=True))


class RegionCore(Core):
    """Takes a question, with an axis of 1, and its regions."""

    def forward(self, inputs: list[Tensor]) -> Tensor:
        q, v = inputs
        return super().forward(q.expand(-1, v.shape[1], -1).contiguous(), v)


class Peer(nn.Module):
    """Takes the `model` section of one of our configs, and grids with their channels first."""

    def __init__(self, config: Section, words: int, answers: int, channels: int) -> None:
        super().__init__()
        self.glimpses, self.rate = config["glimpses"], config["fusion"]["dropout"]
        self.seq2vec = Encoder(words, config["encoder"])
        question_size, head = config["encoder"]["size"], Core(config["fusion"])
        self.linear_classif = nn.Linear(head.size, answers)
        if not self.glimpses:
            self.fusion = head
            head.linear_q, head.linear_v = nn.Linear(question_size, head.q_size), nn.Linear(channels, head.v_size)
            return
        self.fusion_att, self.fusion_classif = RegionCore(config["attention"]), head
        self.conv_v_att = nn.Conv2d(channels, self.fusion_att.v_size, 1)
        self.linear_q_att = nn.Linear(question_size, self.fusion_att.q_size)
        self.conv_att = nn.Conv2d(self.fusion_att.size, self.glimpses, 1)
        per_glimpse = (nn.Linear(channels, head.v_size // self.glimpses) for _ in range(self.glimpses))
        self.list_linear_v_fusion = nn.ModuleList(per_glimpse)
        self.linear_q_fusion = nn.Linear(question_size, head.q_size)

    def forward(self, tokens: Tensor, features: Tensor) -> Tensor:
        return self.answer(self.seq2vec(tokens), features)

    def answer(self, q: Tensor, features: Tensor) -> Tensor:
        if self.glimpses:
            glimpses = zip(self.list_linear_v_fusion, self._attend(q, features).unbind(1), strict=True)
            v = torch.cat([self._project(layer, glimpse) for layer, glimpse in glimpses], 1)
            z = self.fusion_classif(self._project(self.linear_q_fusion, q), v)
        else:
            z = self.fusion(self._project(self.fusion.linear_q, q), self._project(self.fusion.linear_v, features))
        return self.linear_classif(self._drop(z))

    def _attend(self, q: Tensor, grid: Tensor) -> Tensor:
        batch, _, rows, columns = grid.shape
        v = self._project(self.conv_v_att, grid).flatten(2).transpose(1, 2).contiguous()
        q = self._project(self.linear_q_att, q)[:, None]
        z = self._drop(self.fusion_att([q, v])).view(batch, rows, columns, -1).permute(0, 3, 1, 2)
        return self.conv_att(z).flatten(2).softmax(-1) @ grid.flatten(2).transpose(1, 2)

    def _project(self, layer: nn.Module, x: Tensor) -> Tensor:
        return torch.tanh(layer(self._drop(x)))

    def _drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.rate, self.training)
