"""Which features of a sparse dictionary stand for a label of the treebank."""
