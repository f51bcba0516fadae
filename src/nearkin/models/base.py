"""The base class of the fitted table models."""

import os
from typing import Any, ClassVar

from msgspec.structs import replace

from nearkin.models.presentation.base import Plot, PlotSource, Presenter
from nearkin.models.serializers import Serializer
from nearkin.models.state.base import Conventions, ModelState
from nearkin.models.summaries import TableSummary
from nearkin.models.threads import limit_method_threads
from nearkin.persistence.conversion import convert_to_builtins
from nearkin.persistence.versions import write_model_file
from nearkin.sections import format_sections
from nearkin.table.encoder import ColumnValues
from nearkin.table.options import EncoderOptions
lazy from nearkin.report.gallery import create_chart, save_picture
lazy from nearkin.report.page import write_page


class Model[State: ModelState, Summary: TableSummary]:
    """A fitted model of a table. A subclass names its `serializer` and `presenter`, and adds its query methods.

    Attributes
    ----------
    summary : dict
        The results of the fit as plain data, as `--json` prints them.
    n_jobs : int or None
        The number of threads that the model's methods use.
    """

    serializer: ClassVar[Serializer[Any, Any, Any]]
    presenter: ClassVar[Presenter[Any, Any]]

    def __init__(
        self,
        state: State,
        summary: Summary,
        fitted_table: Any = None,
        encoder_options: EncoderOptions | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.state = state
        self.summary_record = summary
        self.summary = convert_to_builtins(summary)
        # The remaining attributes are not saved.
        self.fitted_table = fitted_table
        self.conventions = Conventions()  # of the table that `plot` and `report` draw
        if encoder_options is not None:
            self.conventions = Conventions(decimal=encoder_options.decimal, dates=encoder_options.dates)
        self.n_jobs = n_jobs
        self.expects_more_queries = True  # the command line queries once, and so compiles nothing in advance

    def __repr__(self) -> str:
        return format_sections(self.presenter.build_text_sections(self.state, self.summary_record))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `nearkin.load` opens.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced only once the new one is complete.

        Returns
        -------
        None
        """
        write_model_file(path, *self.serializer.pack_model(self.state, self.summary_record))

    @limit_method_threads
    def plot(self, path: str | os.PathLike[str] | None = None, *, chart: str | None = None, table: Any = None) -> Any:
        """Draw one chart of the model.

        Parameters
        ----------
        path : str or path-like, optional
            A .png, .svg or .pdf file to write the chart to.
        chart : str, optional
            For clusters "before", "after", "sizes", "profile", "k" or "steps"; for predictions "rows", "confusion",
            "fit", "k" or "weights". By default, the main chart.
        table : pandas, polars or Arrow table, optional
            The rows that a cluster model draws; by default the fitted table. A loaded cluster model requires it.
            Other models draw their stored rows.

        Returns
        -------
        chart : Altair chart
        """
        altair_chart = create_chart(self._build_plot(table).plot_data, chart)
        if path is not None:
            save_picture(altair_chart, path)
        return altair_chart

    @limit_method_threads
    def report(self, path: str | os.PathLike[str], *, name: str = "the table", table: Any = None) -> None:
        """Write the summary and all charts as one self-contained HTML page, which includes a sample of the rows.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        name : str, default="the table"
            The name of the table, for the page's title.
        table : pandas, polars or Arrow table, optional
            As for `plot`.

        Returns
        -------
        None
        """
        plot = self._build_plot(table)
        sections = self.presenter.build_page_sections(self.state, self.summary_record, plot)
        write_page(path, f"{self.presenter.format_subject(self.summary_record)} in {name}", sections, plot.plot_data)

    def add_input_notes(self, notes: list[str]) -> None:
        """Append to the summary's `notes`, which say how the table was read.

        Parameters
        ----------
        notes : list of str
            Complete sentences.

        Returns
        -------
        None
        """
        self.summary_record = replace(self.summary_record, input_notes=[*self.summary_record.input_notes, *notes])
        self.summary = convert_to_builtins(self.summary_record)

    def _build_plot(self, table: Any) -> Plot:
        source = PlotSource(self.fitted_table if table is None else table, self.fitted_table, self.conventions)
        return self.presenter.build_plot(self.state, self.summary_record, source)

    def _read_queries(self, table: Any, decimal: str | None, dates: str | None) -> ColumnValues:
        if self.expects_more_queries:
            self.state.compile_query_kernels()
        return self.state.encoder.read_columns(table, decimal, dates)
