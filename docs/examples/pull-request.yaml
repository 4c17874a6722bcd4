name: IAM review
on: pull_request

permissions:
  contents: read
  id-token: write
  security-events: write

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: arn:aws:iam::111122223333:role/plan
          aws-region: us-east-1
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - working-directory: infra
        run: |
          terraform init -input=false
          terraform plan -input=false -out=plan.out
          terraform show -json plan.out > plan.json
      - id: detector
        uses: OWNER/cloudtrail-detector@A_TAG_OR_COMMIT
        with:
          files: infra/plan.json
          against: s3://my-trail/AWSLogs/111122223333
          since: 30d
      - if: ${{ !cancelled() && steps.detector.outputs.sarif }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.detector.outputs.sarif }}
