"""MkDocs hooks: they add the README, the generated reference, and the repository's files that pages link to.

The pages are also read in a checkout, where nothing is generated. So a link into the reference names a page that
exists there, and says with its text which entry it means: [`mcp-client`](reference/plugins.md), or
[`dsh_core.Tree`](reference/api.md). The hooks point it at that entry, and the build fails if there is none.
"""

import os
import posixpath
import re
from pathlib import Path

import reference
from mkdocs.structure.files import File

ROOT, DOCS = reference.ROOT, reference.ROOT / "docs"
LINK = re.compile(r"```.*?```|\[([^\[\]]*)\]\((?!https?:|#)([^)#\s]+)(#[^)]*)?\)", re.S)
UNSEARCHED = "---\nsearch: {exclude: true}\n---\n"
MODULES = reference.public_modules()


def on_config(config):
    (section,) = (item["Reference"] for item in config.nav if "Reference" in item)
    section.append({"Modules": [f"reference/{name}.md" for name in MODULES]})


def on_files(files, config):
    pages = {"index.md": (ROOT / "README.md", (ROOT / "README.md").read_text())}
    for file in files.documentation_pages():
        generated = reference.PAGES[file.src_uri]() if file.src_uri in reference.PAGES else ()
        pages[file.src_uri] = DOCS / file.src_uri, "\n\n".join([file.content_string, *generated])
        files.remove(file)
    for name in MODULES:
        pages[f"reference/{name}.md"] = DOCS / "reference/api.md", f"# `{name}`\n\n::: {name}\n"

    while pages:
        uri, (origin, text) = pages.popitem()
        text, outside = relinked(text, origin, uri)
        front_matter = UNSEARCHED if uri.startswith("source/") else ""
        files.append(File.generated(config, uri, content=front_matter + text))
        pages |= {uri_of(path): source_page(path) for path in outside if uri_of(path) not in files.src_uris}
    return files


def relinked(text, origin, uri):
    """The text of the file *origin* with links that work at *uri*, and the paths outside docs/ that it links to."""
    outside = []

    def relink(match):
        label, written, anchor = match.groups()
        if written is None:  # a block of code
            return match[0]
        path = Path(os.path.normpath(origin.parent / written))
        if not path.exists():  # MkDocs reports it
            return match[0]
        if not path.is_relative_to(DOCS) and path != ROOT / "README.md":
            outside.append(path)
        target = uri_of(path)
        if target in reference.PAGES and re.fullmatch("`[^`]+`", label):
            target, anchor = entry(target, label.strip("`"))
        return f"[{label}]({posixpath.relpath(target, posixpath.dirname(uri) or '.')}{anchor or ''})"

    return LINK.sub(relink, text), outside


def entry(page, name):
    """The page and the anchor of one entry of the reference."""
    if page != "reference/api.md":
        return page, "#" + name.replace(" ", "-")
    module = max((each for each in MODULES if f"{name}.".startswith(f"{each}.")), key=len, default=name)
    return f"reference/{module}.md", "" if name == module else f"#{name}"


def uri_of(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    if path == ROOT / "README.md":
        return "index.md"
    shown = path.parent if path.name == "README.md" else path
    return f"source/{shown.relative_to(ROOT).as_posix().replace('.', '-')}.md"


def source_page(path):
    """A page that shows one file, or a folder: its README, and the names of its other files."""
    if path.name == "README.md":
        path = path.parent
    title = f"# `{path.relative_to(ROOT)}`"
    if path.is_file():
        return path, f"{title}\n\n{reference.fenced(path.read_text(errors='replace'), path.suffix[1:])}"
    readme = path / "README.md"
    names = sorted(each.name for each in path.iterdir() if each != readme and not each.name.startswith((".", "__")))
    listing = "\n".join(f"- [{name}]({name})" for name in names)
    return readme, f"{readme.read_text() if readme.exists() else title}\n\n## Files\n\n{listing}"
