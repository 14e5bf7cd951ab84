<?xml version="1.0" encoding="UTF-8"?>
<!-- Only tells Maven which jars to fetch. See scripts/test-spark.sh. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>insert-new</groupId>
  <artifactId>spark-tests</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.delta</groupId>
      <artifactId>delta-spark_4.1_2.13</artifactId>
      <version>4.4.1</version>
    </dependency>
  </dependencies>
</project>
