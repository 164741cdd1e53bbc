select(.properties.mag >= 1)
| {id, mag: .properties.mag, place: .properties.place, time: .properties.time, where: .geometry.coordinates}
