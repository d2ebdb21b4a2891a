"""MkDocs hooks that serve the README and the tutorial notebook as pages, with no copy of either."""

import json
from pathlib import Path

from mkdocs.structure.files import File

DOCS = Path(__file__).parent
NOTEBOOK, NOTEBOOK_PAGE = "tutorial.ipynb", "tutorial.md"


def front_page():
    """The README, whose links start one folder above the site's."""
    return (DOCS.parent / "README.md").read_text("utf-8").replace("](docs/", "](")


def notebook_page():
    """The notebook's cells in order, with a link to the file itself under its title."""
    title, *rest = map(as_markdown, json.loads((DOCS / NOTEBOOK).read_text("utf-8"))["cells"])
    download = f'<a class="md-button" href="{NOTEBOOK}" download>Download this notebook</a>'
    return "\n\n".join([title, download, *rest])


def as_markdown(cell):
    source = "".join(cell["source"])
    return f"```python\n{source}\n```" if cell["cell_type"] == "code" else source


def on_files(files, config):
    files.append(File.generated(config, "index.md", content=front_page()))
    files.append(File.generated(config, NOTEBOOK_PAGE, content=notebook_page()))
    return files


def on_page_markdown(markdown, **_):
    """Pages link to the notebook, which is right in a clone. The site has a page for it."""
    return markdown.replace(f"]({NOTEBOOK}", f"]({NOTEBOOK_PAGE}")
