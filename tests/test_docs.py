"""The examples on each documentation page run, and the links, commands, options, paths and names on it exist.

Each `check_*` function yields a pair `(subject, is_valid)` for each thing that it finds on a page.
"""

import ast
import builtins
import contextlib
import functools
import inspect
import io
import pkgutil
import re
import shlex
import shutil

import pytest
from paths import EXAMPLES_DIRECTORY, ROOT_DIRECTORY

import nearkin
from nearkin.cli.main import main

PAGES = [ROOT_DIRECTORY / "README.md", *sorted((ROOT_DIRECTORY / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
OPTION = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")
# Options and names of other software that the pages mention, and that do not occur in this project's code.
EXTERNAL_OPTIONS = {"--interface", "--read-only", "--tls-"}
EXTERNAL_NAMES = {"GridSearchCV", "MiniBatchKMeans", "check_sample_weight_equivalence", "user_api"}


def read_code_blocks(page):
    """Return the language and the code of each fenced block."""
    return CODE_BLOCK.findall(page.read_text(encoding="utf-8"))


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def read_code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", read_prose(page))]


def find_command_lines(code):
    """Return the arguments of each `nearkin` command in the shell `code`."""
    lines = re.findall(r"^(?:RUN )?nearkin (.*)", code.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@functools.cache
def get_help_text(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*arguments, "--help"]) == 0
    return output.getvalue()


@functools.cache
def get_options_by_command():
    """Return the options of each command, as `--help` lists them. The key None has those of `nearkin` itself."""
    command_section = get_help_text().partition("Commands:\n")[2].partition("\n\n")[0]
    help_texts = {name: get_help_text(name) for name in re.findall(r"^  (\w+)", command_section, re.MULTILINE)}
    help_texts[None] = get_help_text()
    return {
        command: set(OPTION.findall(" ".join(re.findall(r"^  (-.*?)(?:  |$)", text, re.MULTILINE))))
        for command, text in help_texts.items()
    }


@functools.cache
def list_source_paths(*directory_names):
    return [path for name in directory_names for path in (ROOT_DIRECTORY / name).rglob("*.py")]


@functools.cache
def collect_source_names(*directory_names):
    """Return the identifiers, module names and complete string literals in the code. Comments do not count."""
    names = set()
    for path in list_source_paths(*directory_names):
        names.update(path.relative_to(ROOT_DIRECTORY).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            values = (getattr(node, field, None) for field in ("id", "name", "attr", "arg", "value"))
            names.update(value for value in values if isinstance(value, str))
    return names


def check_examples(page):
    """Run each `python` block, and each `nearkin` command in an `sh` block."""
    for language, code in read_code_blocks(page):
        if language == "python":
            exec(code, {})
            yield code, True
        elif language == "sh":
            for arguments in find_command_lines(code):
                yield shlex.join(["nearkin", *arguments]), main(arguments) == 0


def check_links(page):
    """Check the file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page)):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        yield link, target.exists() and (not anchor or anchor in list_anchors(target))


def check_commands(page):
    """Check that each `nearkin` command exists and has the options with which it is shown, even if it is not run."""
    options_by_command = get_options_by_command()
    for code in [code for _, code in read_code_blocks(page)] + read_code_spans(page):
        for arguments in find_command_lines(code):
            command = None if arguments[0].startswith("-") else arguments[0]
            if command and command.isupper():  # a placeholder
                continue
            options = {match[0] for argument in arguments if (match := OPTION.match(argument))}
            is_valid = command in options_by_command and options <= options_by_command[command]
            yield shlex.join(["nearkin", *arguments]), is_valid


def check_options(page):
    """Check that each option that is mentioned without its command belongs to a command or to a project script."""
    known_options = EXTERNAL_OPTIONS.union(*get_options_by_command().values())
    for span in read_code_spans(page):
        for option in OPTION.findall(span) if span.startswith("-") else ():
            yield option, option in known_options or option in collect_source_names("benchmarks", "tests/fuzzing")


def check_paths(page):
    """Check that each Python file and example file exists. A Python file may be named by the end of its path."""
    source_paths = [path.as_posix() for path in list_source_paths("src", "tests", "benchmarks")]
    for span in read_code_spans(page):
        if re.fullmatch(r"[\w/]+\.py", span):
            yield span, any(path.endswith(f"/{span}") for path in source_paths)
        elif re.fullmatch(r"examples/[\w.]+", span):
            yield span, (ROOT_DIRECTORY / span).exists()


def check_names(page):
    """Check each code span that is a name, a call or a keyword argument."""
    for span in read_code_spans(page):
        match = re.fullmatch(r"([A-Za-z_][\w.]*\w)(?:\((.*)\)|=.*)?", span)
        if not match:
            continue
        name, arguments = match.groups(default="")
        first_part, *other_parts = name.split(".")
        if first_part == "nearkin" or first_part in nearkin.__all__:
            yield span, is_public_api(name.removeprefix("nearkin."), re.findall(r"(\w+)=", arguments))
        elif first_part == "model" and arguments:
            yield span, is_known_name(other_parts[-1])
        elif not other_parts and (span != name or has_identifier_style(name)):
            yield span, is_known_name(name)


def has_identifier_style(name):
    """Return whether `name` is snake_case or CamelCase, unlike a plain word or an environment variable."""
    is_numbered_example = name[-1].isdigit()  # such as column_1
    return not name.isupper() and not is_numbered_example and ("_" in name or name[0].isupper())


def is_known_name(name):
    return (
        name in EXTERNAL_NAMES or hasattr(builtins, name) or name in collect_source_names("src", "tests", "benchmarks")
    )


def is_public_api(dotted_name, keywords):
    """Return whether `dotted_name` exists in the package and accepts `keywords`. A fitted attribute is documented."""
    if dotted_name == "nearkin":
        return True
    owner_name, _, attribute = dotted_name.partition(".")
    if owner_name in nearkin.__all__ and attribute.endswith("_"):
        return f"\n{attribute} : " in inspect.getdoc(getattr(nearkin, owner_name))
    try:
        target = pkgutil.resolve_name(f"nearkin.{dotted_name}")
    except AttributeError:
        return False
    return not keywords or set(keywords) <= inspect.signature(target).parameters.keys()


CHECKS = [check_examples, check_links, check_commands, check_options, check_paths, check_names]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_agrees_with_the_code(page, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "examples")
    (tmp_path / "docs").mkdir()
    monkeypatch.chdir(tmp_path)
    results = [result for check in CHECKS for result in check(page)]
    assert results, f"{page.name} has no example, link, command, option, path or name to check"
    invalid_subjects = sorted({subject for subject, is_valid in results if not is_valid})
    assert not invalid_subjects, f"{page.name} has invalid references: {invalid_subjects}"


@pytest.mark.parametrize(
    ("check", "text"),
    [
        (check_examples, "```sh\nnearkin cluster absent.csv\n```"),
        (check_links, "[text](absent.md)"),
        (check_links, "# Title\n[text](#absent)"),
        (check_commands, "`nearkin absent FILE`"),
        (check_commands, "```text\nnearkin cluster data.csv --target y\n```"),
        (check_options, "`--absent 3`"),
        (check_paths, "`engine/absent.py`"),
        (check_names, "`nearkin.absent`"),
        (check_names, "`KMeans(absent=1)`"),
        (check_names, "`KMeans.absent_`"),
        (check_names, "`absent_parameter=1`"),
        (check_names, "`AbsentClass`"),
    ],
)
def test_each_check_detects_an_invalid_reference(check, text, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text)
    assert [is_valid for _, is_valid in check(page)] == [False]
