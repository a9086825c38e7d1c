SELECT wakeline.confirm() WHERE wakeline.discontinuity() IS NULL;
