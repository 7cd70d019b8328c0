import { readFileSync } from "node:fs";
import { expect, test } from "@playwright/test";
import { urlOf } from "../src/connection/connection";
import { readUrl } from "../src/connection/pastedUrl";

const connectors = JSON.parse(readFileSync(JSON.parse(process.env.STAGE).connectors, "utf8"));

test("a URL as people paste it gives the one that they mean", () => {
  const same = [
    "postgres://app:p%23%3F%40%2F%25@db:6432/my%20shop?sslmode=require",
    "mariadb://app@[::1]:3307/shop",
    "parquet:/data/a%3Fb?file_age=5s",
  ];
  for (const url of same) expect(urlOf(readUrl(url, connectors))).toBe(url);
  for (const [pasted, meant] of [
    ["postgresql://app:p#?@x@db/shop", "postgresql://app:p%23%3F%40x@db/shop"],
    [' export DATABASE_URL="POSTGRES://db"\r\n', "postgres://db"],
    ["jdbc:postgresql://db/shop?user=app&password=p%20w", "postgresql://:p%20w@db/shop?user=app"],
    ["url = 'mysql://db/shop?ssl-mode=VERIFY-CA'", "mysql://db/shop?ssl-mode=verify_ca"],
    ["sqlite:///data/my shop@2.db", "sqlite:/data/my%20shop%402.db"],
  ]) {
    expect(urlOf(readUrl(pasted, connectors))).toBe(meant);
  }
});

test("an ambiguous one is refused with the reason, and without its password", () => {
  for (const [pasted, reason] of [
    ["postgres://app:hunter2/x@db/shop", "%2F"],
    ["postgres://app:hunter2%@db/shop", "%25"],
    ["postgres://app:hunter2@one,two/shop", "one host"],
    ["postgres://app:hunter2", "port number"],
    ["postgres://db/shop&password=hunter2", "follows a ?"],
    ["postgres://db/shop?pasword=hunter2", "sslmode"],
    ["postgres://db/shop?sslmode=hunter2", "verify-full"],
    ["app:hunter2@db/shop", "postgres:"],
    ["sqlite://hunter2.db", "sqlite:/data/shop.db"],
  ]) {
    expect(() => readUrl(pasted, connectors)).toThrow(reason);
    expect(() => readUrl(pasted, connectors)).not.toThrow("hunter2");
  }
});
