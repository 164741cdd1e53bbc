# The functions that take a filter or give several values, and aliases. jaq's own come before these.

# Types
def values: select(. != null);
def nulls: select(. == null);
def booleans: select(type == "boolean");
def numbers: select(type == "number");
def strings: select(type == "string");
def arrays: select(type == "array");
def objects: select(type == "object");
def iterables: select(type == "array" or type == "object");
def scalars: select(type != "array" and type != "object");
def isfinite: type == "number" and (isinfinite or isnan | not);
def finites: select(isfinite);
def normals: select(isnormal);

# Generators
def limit($count; f): if $count < 0 then f else _limit($count; f) end;
def nth($index; f):
  if $index < 0 then error("Out of bounds negative array index") else first(skip($index; f)) end;
def last(f): _last(f);
def add(f): reduce f as $item (null; . + $item);

# Paths
def del(f): delpaths([path(f)]);
def paths: skip(1; path(..));
def paths(f): path(.[]? | .. | select(f));
def pick(f): . as $whole | reduce path(f) as $path (null; setpath($path; $whole | _getpath($path)));
def _modify(paths; f):
  reduce path(paths) as $path ([., []];
    [first(.[0] | _getpath($path) | f)] as $new
    | if $new == [] then .[1] += [$path] else .[0] |= setpath($path; $new[0]) end)
  | . as [$whole, $emptied] | $whole | delpaths($emptied);
def walk(f):
  def step: if type == "object" then map_values(step) elif type == "array" then map(step) end | f;
  step;

# Arrays and objects
def with_entries(f): to_entries | map(f) | from_entries;
def sort_by(f): _sort_by(map([f]));
def group_by(f): _group_by(map([f]));
def unique_by(f): group_by(f) | map(.[0]);
def unique: _group_by(.) | map(.[0]);
def min_by(f): _min_by(map([f]));
def max_by(f): _max_by(map([f]));
def min: _min_by(.);
def max: _max_by(.);
def in(parent): . as $key | parent | has($key);
def inside(whole): . as $part | whole | contains($part);
def index($part): indices($part)[0];
def rindex($part): indices($part)[-1];
def transpose: . as $rows | [range(map(length) | max // 0) as $column | $rows | map(.[$column])];
def IN(candidates): . as $wanted | any(candidates; . == $wanted);
def IN(wanted; candidates): any(wanted == candidates; .);
def INDEX(rows; key): [rows as $row | {key: ($row | key | tostring), value: $row}] | from_entries;
def INDEX(key): INDEX(.[]; key);
def JOIN($index; rows; key; merge): rows | [., $index[key]] | merge;
def JOIN($index; rows; key): JOIN($index; rows; key; .);
def JOIN($index; key): [JOIN($index; .[]; key)];

# Streams
def tostream:
  def events($at):
    [iterables | keys_unsorted[]] as $keys
    | if $keys == [] then [$at, .]
      else ($keys[] as $key | .[$key] | events($at + [$key])), [$at + $keys[-1:]] end;
  events([]);
def fromstream(events):
  foreach events as $event ({};
    if .whole then {} end
    | if $event | length == 2
      then .value |= setpath($event[0]; $event[1]) | .whole = ($event[0] == [])
      else .whole = ($event[0] | length == 1) end;
    select(.whole).value);
def truncate_stream(events):
  . as $depth | null | events | select(.[0] | length > $depth) | .[0] |= .[$depth:];

# Regular expressions
def match($pattern; $flags): _matches($pattern; $flags)[];
def match($pattern): match($pattern; null);
def capture($pattern; $flags): _captures($pattern; $flags)[];
def capture($pattern): capture($pattern; null);
def scan($pattern; $flags): _scan($pattern; "g" + $flags)[];
def scan($pattern): scan($pattern; null);
def split($pattern; $flags): _between($pattern; "g" + $flags);
def splits($pattern; $flags): split($pattern; $flags)[];
def splits($pattern): splits($pattern; null);
def sub($pattern; replacement; $flags):
  _between($pattern; $flags) as $kept
  | if $kept | length == 1 then . else
      (_captures($pattern; $flags) | map([replacement]) | transpose[]) as $new
      | [$kept, $new] | transpose | flatten(1) | add
    end;
def sub($pattern; replacement): sub($pattern; replacement; null);
def gsub($pattern; replacement; $flags): sub($pattern; replacement; "g" + $flags);
def gsub($pattern; replacement): sub($pattern; replacement; "g");

# Formats and dates. The sandbox's local time is UTC.
def format($name):
  if $name == "text" then @text elif $name == "json" then @json elif $name == "html" then @html
  elif $name == "uri" then @uri elif $name == "csv" then @csv elif $name == "tsv" then @tsv
  elif $name == "sh" then @sh elif $name == "base64" then @base64
  elif $name == "base64d" then @base64d else error("\($name) is not a valid format") end;
def todateiso8601: todate;
def fromdateiso8601: fromdate;
def localtime: gmtime;
def strflocaltime($format): strftime($format);

# Mathematics
def abs: if . < 0 then -. end;
def gamma: lgamma;
def nearbyint: rint;
def pow10: exp10;
def logb: if . == 0 then -infinite else frexp[1] - 1 end;
def significand: frexp[0] * 2;
def drem($x; $y): remainder($x; $y);
def nexttoward($x; $y): nextafter($x; $y);
def scalb($x; $power): ldexp($x; $power);
def scalbln($x; $power): ldexp($x; $power);

# The log, and stopping
def stderr: _log;
def debug: (["DEBUG:", .] | _log) as $logged | .;
def debug(messages): (messages | debug | empty), .;
def halt_error: error;
def halt_error($status): error;
