<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of the broker that the server tests run. Nothing is built from this file. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>penstock</groupId>
  <artifactId>test-pulsar</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <pulsar.version>4.2.4</pulsar.version>
  </properties>

  <!-- Pulsar's parent gives every library the version that Pulsar was released with. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>${pulsar.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
      <!-- A standalone broker keeps its metadata in RocksDB, and does not load the etcd client. -->
      <exclusions>
        <exclusion>
          <groupId>org.apache.pulsar</groupId>
          <artifactId>jetcd-core-shaded</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
