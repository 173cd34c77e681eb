# Added to a cluster's file by the conformance run, so that its traffic has no way out.
networks:
  default:
    internal: true
