"""Users' sensors, sources and readings, from files, data frames and arrays."""

from salto.io.reading.load import TableLike as TableLike
from salto.io.reading.readings import read_readings as read_readings
from salto.io.reading.sensors import read_sensors as read_sensors
from salto.io.reading.sources import read_sources as read_sources
