SELECT wakeline.evict_capture();
SELECT wakeline.confirm() WHERE wakeline.discontinuity() IS NULL;
