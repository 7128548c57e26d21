"""Random faults on real servers, judged by an observer that shares no code with nodemend."""
