from wit_world import exports
from wit_world.exports.locations import Location

from ..locations import locate
from .common import PLUGIN, text


class Locations(exports.Locations):
    def locate(self, config: str) -> list[Location]:
        return [Location(text(found.setting), text(found.uri)) for found in locate(PLUGIN, config)]
