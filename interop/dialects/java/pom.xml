<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>opserve</groupId>
  <artifactId>dialect</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.msgpack</groupId>
      <artifactId>jackson-dataformat-msgpack</artifactId>
      <version>0.9.12</version>
    </dependency>
  </dependencies>
</project>
