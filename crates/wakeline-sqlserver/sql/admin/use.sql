USE [{database}];
GO
