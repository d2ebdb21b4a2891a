"""The tree of tags that annealing has grown."""

from callbacks.analysis import ParserAnalysis
from callbacks.outputs import Outputs
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens._util.errors import UdlensError
from udlens.analysis.dictionary import describe_tree
from udlens.bottleneck import Clusters
from udlens.bottleneck.tags import TaggedWords, tag_words
from udlens.figures.hierarchy import hierarchy_figure
from udlens.stats.information import retained_by_counts
from udlens.treebank.sentence import DEPREL, FORM, UPOS
from udlens.treebank.vocabulary import ABSENT, normalise_form


def clusters_of(module: ParserModule) -> Clusters:
    if not isinstance(module.bottleneck, Clusters):
        raise UdlensError(
            "annealing needs --model.bottleneck udlens.bottleneck.Clusters, as in the anneal recipe"
        )
    return module.bottleneck


def annealing_figures(module: ParserModule, words: TaggedWords) -> dict[str, float]:
    figures = {"anneal/k": len(clusters_of(module).paths), "anneal/beta": module.beta}
    upos = words.column(UPOS).astype(str)
    if len(set(upos) - {ABSENT}) > 1:
        tags, tagged = words.expected.argmax(1), upos != ABSENT
        figures["probe/upos_retained"] = retained_by_counts(tags[tagged], upos[tagged])
    return figures


class Hierarchy(ParserAnalysis):
    """Describe each node of the tag tree by the dev words whose likeliest tag lies under it."""

    def why_idle(self, module: ParserModule, data: ParserDataModule) -> str | None:
        annealed = isinstance(module.bottleneck, Clusters)
        return None if annealed else "only a run of the anneal recipe has a hierarchy"

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        clusters = clusters_of(module)
        words = tag_words(module.network, module.examples("dev"))
        paths = [clusters.paths[tag] for tag in words.expected.argmax(1)]
        forms, upos, relations = (words.column(c).tolist() for c in (FORM, UPOS, DEPREL))
        tree = describe_tree(
            clusters.split_betas, paths, [*map(normalise_form, forms)], upos, relations
        )
        reporter.summarise(annealing_figures(module, words))
        reporter.document("hierarchy", tree)
        reporter.figure("hierarchy", hierarchy_figure(tree))
