"""Prints an instrumented run's spans as JSON. A provider is for a whole process, so this is one."""

import json
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai.capabilities import Instrumentation

from hermes_host import BlockingHost
from tests.adapters.driver_pydantic_ai import DRIVER, Settings


def price() -> float:
    return 9.5


(provider := TracerProvider()).add_span_processor(
    SimpleSpanProcessor(exporter := InMemorySpanExporter())
)
trace.set_tracer_provider(provider)
with BlockingHost(sys.argv[1]) as host:
    code = "from hermes_tools import *\nprice(); call('s/f')"
    DRIVER.run(host, [price], [code], Settings(before=[Instrumentation()]), read_only=True)
spans = exporter.get_finished_spans()
print(json.dumps([(span.name, span.attributes.get("gen_ai.operation.name")) for span in spans]))
