"""The pages of package indexes, in both of their forms."""

import html
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.lock.backends.index_pages import Listed, from_html, from_json

FILES = st.lists(
    st.builds(
        Listed,
        file_name=st.from_regex(r"[a-z_]{1,8}-[0-9.+]{1,6}\.tar\.gz", fullmatch=True),
        uploaded=st.just("") | st.dates().map(str),
        requires_python=st.sampled_from(["", ">=3.8", "<4,>=3.6"]),
        sha256=st.sampled_from(["", "a" * 64]),
        is_yanked=st.booleans(),
    ),
    max_size=4,
)


def as_link(file):
    attributes = [f'href="../files/{quote(file.file_name)}?signed=1#sha256={file.sha256}"']
    attributes.append(f'data-requires-python="{html.escape(file.requires_python)}"')
    if file.uploaded:
        attributes.append(f'data-upload-time="{file.uploaded}T01:02:03Z"')
    if file.is_yanked:
        attributes.append("data-yanked")
    return f"<A {' '.join(attributes)}>link</A><br>"


def as_entry(file):
    return {
        "filename": file.file_name,
        "upload-time": f"{file.uploaded}T01:02:03Z" if file.uploaded else None,
        "requires-python": file.requires_python or None,
        "hashes": {"sha256": file.sha256} if file.sha256 else {},
        "yanked": "it is broken" if file.is_yanked else False,
    }


@given(FILES)
@pytest.mark.slow
def test_both_forms_give_the_same_files(files):
    assert from_html("\n".join(map(as_link, files))) == files
    assert from_json(json.dumps({"files": list(map(as_entry, files))})) == files


@given(st.text(alphabet='<>![]{}":, afiles-=/'))
def test_what_is_no_page_lists_nothing(text):
    assert not from_html(text)
    assert not from_json(text)
