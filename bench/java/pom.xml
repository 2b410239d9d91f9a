<?xml version="1.0" encoding="UTF-8"?>
<!-- Maven only fetches jars: the clients' with -Pclient, and with -Pserver and -Pkafka those of the rivals. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>geminga</groupId>
  <artifactId>bench</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <profiles>
    <profile>
      <id>client</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.pulsar</groupId>
          <artifactId>pulsar-client</artifactId>
          <version>4.2.4</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-clients</artifactId>
          <version>4.4.0</version>
        </dependency>
        <dependency>
          <groupId>org.hdrhistogram</groupId>
          <artifactId>HdrHistogram</artifactId>
          <version>2.1.9</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>kafka</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_2.13</artifactId>
          <version>4.4.0</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>server</id>
      <!-- Without these, Maven would choose older releases than Pulsar was built with. -->
      <dependencyManagement>
        <dependencies>
          <dependency>
            <groupId>io.netty</groupId>
            <artifactId>netty-bom</artifactId>
            <version>4.2.19.Final</version>
            <type>pom</type>
            <scope>import</scope>
          </dependency>
          <dependency>
            <groupId>com.fasterxml.jackson</groupId>
            <artifactId>jackson-bom</artifactId>
            <version>2.21.7</version>
            <type>pom</type>
            <scope>import</scope>
          </dependency>
        </dependencies>
      </dependencyManagement>
      <dependencies>
        <!-- The broker's own dependency on this library drags in a test jar. -->
        <dependency>
          <groupId>org.apache.distributedlog</groupId>
          <artifactId>distributedlog-core</artifactId>
          <version>4.18.2</version>
        </dependency>
        <dependency>
          <groupId>org.apache.pulsar</groupId>
          <artifactId>pulsar-broker</artifactId>
          <version>5.0.1</version>
          <exclusions>
            <exclusion>
              <groupId>org.apache.distributedlog</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>2.8</version>
      </plugin>
    </plugins>
  </build>
</project>
