http: { enabled: false }
metrics: { none: {} }

input:
  batched:
    child:
      file:
        paths: ["${INPUT}"]
        scanner: { lines: {} }
        auto_replay_nacks: false
    policy: { count: 1000, period: 50ms }

pipeline:
  processors:
    - mapping: |
        map walk {
          root = match {
            this.type() == "string" => this.uppercase()
            this.type() == "number" => this * 2
            this.type() == "object" => this.map_each(member -> member.value.apply("walk"))
            this.type() == "array" => this.map_each(element -> element.apply("walk"))
            _ => ""
          }
        }
        root = this.apply("walk")
    # The file output writes each message on its own, so each batch is joined into one.
    - archive: { format: lines }

output:
  file: { path: good, codec: lines }
