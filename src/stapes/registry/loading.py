"""Opens a model file: finds its family, and puts its network, decoder and pipeline together."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from stapes.engine.auto import AutoExecutor
from stapes.engine.cpu import CpuExecutor
from stapes.engine.executor import Executor
from stapes.engine.program import Tensor
from stapes.errors import OptionError
from stapes.formats.cact import CactFile, is_cact
from stapes.formats.gguf import GgufFile
from stapes.models.blocks import Weights
from stapes.models.network import Network
from stapes.options import Options
from stapes.pipeline.base import Pipeline
from stapes.pipeline.windowed import WindowedPipeline
from stapes.registry.families import WHISTLE, Family, family_of, part
from stapes.registry.packed import load_packed
from stapes.registry.store import model_name


@dataclass(frozen=True)
class Loaded:
    path: Path
    name: str  # as results give it
    family: Family
    network: Network
    pipeline: Pipeline

    def check(self, options: Options) -> None:
        """The one place that refuses the options which a model lacks."""
        options.refuse_unsupported(self.family.name, self.family.supports)
        if options.translate and len(self.network.languages) == 1:
            raise OptionError("This model knows only English. Translate with a multilingual one.")
        if options.translate and not self.network.can_translate:
            raise OptionError(
                "This model, like every large-v3-turbo, was not trained to translate. "
                "Use whisper-large-v3 or whisper-medium."
            )

    def with_defaults(self, options: Options) -> Options:
        """The options, with the language and task that a fine-tune was saved with."""
        if self.network.default_language and not options.language:
            options = replace(options, language=self.network.default_language)
        return replace(options, translate=True) if self.network.always_translates else options


@np.errstate(all="ignore")  # weights that are not numbers are reported when the model runs
def load_file(
    path: Path, executor: Executor, quant: str | None = None, depth: int | None = None
) -> Loaded:
    """The file is run as it is, except that `quant` "F32" computes a .cact file in float32."""
    if is_cact(path):
        load = partial(_load_cact, path, str(quant).upper() == "F32", depth)
    else:
        refuse_depth(depth)
        load = partial(_load_gguf, path)
    if isinstance(executor, AutoExecutor):
        from stapes.registry.faster import load_on_faster

        return load_on_faster(path, executor, load)
    return load(executor)


def _load_cact(path: Path, exact: bool, depth: int | None, executor: Executor) -> Loaded:
    with CactFile(path) as file:
        return _assemble(path, WHISTLE, part(WHISTLE.network)(file, executor, exact, depth))


def _load_gguf(path: Path, executor: Executor) -> Loaded:
    def load(executor: Executor, packed: dict[str, Tensor]) -> Loaded:
        with GgufFile(path) as checkpoint:
            family, weights = family_of(checkpoint), Weights(checkpoint, executor, packed=packed)
            return _assemble(path, family, part(family.network)(weights))

    if isinstance(executor, CpuExecutor):
        return load_packed(path, executor, load)
    return load(executor, {})


def _assemble(path: Path, family: Family, network: Network) -> Loaded:
    name = model_name(path)
    if family.recognizer:
        pipeline: Pipeline = WindowedPipeline(part(family.recognizer)(network, name))
    else:
        pipeline = part("pipeline.chunked:ChunkedPipeline")(network, name)
    return Loaded(path, name, family, network, pipeline)


def refuse_depth(depth: int | None) -> None:
    if depth is not None:
        raise OptionError("This model always runs all of its layers. Leave depth out.")
