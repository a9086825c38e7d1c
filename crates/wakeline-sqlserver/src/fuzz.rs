//! Mutated text makes no parser panic or show a password. Values are fuzzed beside the driver.

use wakeline_core::TableName;
use wakeline_fuzz as fuzz;

use crate::{catalog::Pattern, settings::Settings};

#[test]
fn connection_strings_never_show_their_password() {
    let examples = [
        "sqlserver://app:hunter2@n1,n2:1444,n3\\SALES,[::1]:5/my%20db?ApplicationIntent=ReadOnly&encrypt=strict",
        "mssql://n1/shop?user=app&password=hunter2&authentication=Sql+Password&timeout=5",
        "Server=tcp:shop.example,1433;Initial Catalog=shop;User ID=app;Password='a;''hunter2';Encrypt=True;",
        "Data Source=.\\SQLEXPRESS;uid=app;pwd=hunter2;Failover Partner=n2;Application Name=\"a \"\"b\"\"\"",
    ];
    fuzz::text("SQL Server connection strings", &examples, |text| {
        let parsed = Settings::parse(text);
        match &parsed {
            Ok(settings) => assert!(settings.hosts.iter().all(|host| !host.name.is_empty())),
            Err(error) => assert!(!error.to_string().contains("hunter2"), "{error}"),
        }
        parsed.is_ok()
    });
}

#[test]
fn any_table_can_be_named() {
    fuzz::text("SQL Server table patterns", &["Orders", "[odd.schema].[odd]]name]", "sales.*", r#""é".[*]"#], |text| {
        if !text.is_empty() {
            assert!(!Pattern::parse(&Pattern::of(&TableName::new(text, text))).unwrap().is_wildcard());
        }
        Pattern::parse(text).is_ok()
    });
}
