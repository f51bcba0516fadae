"""Reader for delimited text, such as CSV. It passes decoded blocks through the dialect, region and header stages."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from nearkin.files.dialect import SEPARATOR_HINT, WHITESPACE, describe_separator, detect_separator, iter_lines
from nearkin.files.footer import count_tail_rows, find_footer
from nearkin.files.header import Header, count_sample_rows, detect_header
from nearkin.files.records import Block, get_tail, iter_blocks, locate_record, parse_block, read_rows
from nearkin.files.source import Notice, ReadOptions, TableSource, report_blank_rows
from nearkin.files.summary_rows import drop_summary_rows


def iter_delimited_chunks(utf8_blocks: Iterator[bytes], suffix: str, options: ReadOptions) -> Iterator[TableSource]:
    """Yield a chunk of rows for about each of `utf8_blocks`, which come from a file whose name ends in `suffix`."""
    first_block = next(utf8_blocks, b"")
    separator = options.sep or detect_separator(first_block, suffix)
    blocks = iter_blocks(chain([first_block], utf8_blocks), separator)
    del first_block
    for block_index, (block, is_last) in enumerate(blocks):
        notices = []
        if block_index == 0:
            header, block = _split_header(block, options)
            notices += header.notices
        if is_last:
            footer_notices, block = _split_footer(block, header, options)
            notices += footer_notices
        frame, blank_count = parse_block(block, header.column_names)
        chunk = TableSource(
            frame,
            [f"separated by {describe_separator(separator)}.", *header.notes],
            partial(locate_record, block, header.column_names),
            "\t" if separator == WHITESPACE else separator,
            notices=[*notices, *report_blank_rows(blank_count)],
            declared_kinds=header.declared_kinds,
            has_row_options=True,
        )
        if is_last and options.footer_rows is None:
            drop_summary_rows(chunk, is_whole_table=block_index == 0)
        yield chunk


def _estimate_width(block: Block) -> int:
    """Return about the number of fields in the line at the middle of `block`."""
    start = block.data.rfind(b"\n", 0, len(block.data) // 2) + 1
    return block.data.count(block.separator.encode(), start, max(block.data.find(b"\n", start), start)) + 1


def _split_header(block: Block, options: ReadOptions) -> tuple[Header, Block]:
    """Return the header in `block`, and the block from its first data row."""
    sample = read_rows(block, count_sample_rows(options, _estimate_width(block)))
    if SEPARATOR_HINT.match(next(iter_lines(block.data), "")):
        sample.rows[0] = []
    header = detect_header(sample, options, block.separator)
    return header, block.skip_lines(sample.numbers[header.first_data_row] - 1)


def _split_footer(block: Block, header: Header, options: ReadOptions) -> tuple[list[Notice], Block]:
    """Return the notice of any footer in `block`, and the block up to its last data row."""
    tail = get_tail(block, count_tail_rows(options, len(header.column_names)))
    sample = read_rows(tail)
    footer_start, notices = find_footer(sample, header.profile, options.footer_rows)
    footer = tail.skip_lines(sample.numbers[footer_start] - sample.numbers[0])
    return notices, block._replace(data=block.data[: len(block.data) - len(footer.data)])
