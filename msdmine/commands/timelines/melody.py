"""`melody`: the fundamental frequency of a recording's predominant line, per frame."""

import numpy as np
import pyarrow as pa

from msdmine.features.streams import PARTIALS
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import QueryOptions
from msdmine.runtime.queries import list_query_arguments
from msdmine.runtime.timelines import Recording, Timeline, compute_timelines


class Options(QueryOptions):
    pass


def run(context: QueryContext, options: Options) -> pa.Table:
    columns = {"time": pa.float64(), "hz": pa.float64()}
    arguments = list_query_arguments(context, options)
    return compute_timelines(context, arguments, _track_melody, columns, title="Extracting melody")


def _track_melody(recording: Recording) -> Timeline:
    from msdmine.features.melody import extract_melody
    from msdmine.features.partials import FRAME_RATE_HZ

    hz = extract_melody(recording.load_stream(PARTIALS))
    return {"time": (np.arange(len(hz)) / FRAME_RATE_HZ).round(4), "hz": hz.round(2)}
