<?xml version="1.0" encoding="UTF-8"?>
<!-- Pulsar's parent POM names other repositories. This keeps Maven to Central. It is passed as the
     global settings, so that a user's own mirror or proxy still applies. -->
<settings>
  <mirrors>
    <mirror>
      <id>central-only</id>
      <mirrorOf>*,!central</mirrorOf>
      <url>file:///nonexistent</url>
      <blocked>true</blocked>
    </mirror>
  </mirrors>
</settings>
