EXEC sys.sp_executesql [{batch}];
